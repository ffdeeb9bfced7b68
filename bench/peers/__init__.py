"""What a user would otherwise build. Each scores Sparkov messages with fraudband's model file."""
