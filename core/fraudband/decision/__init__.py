"""From logits to decisions inside the band."""
