from dlm.cli.app import main

main()
