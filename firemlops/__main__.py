from firemlops.cli.app import main

main()
