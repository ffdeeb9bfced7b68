from fraudband_cli.main import main

main()
