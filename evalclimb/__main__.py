from evalclimb.cli.main import main

main()
