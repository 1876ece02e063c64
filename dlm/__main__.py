from dlm.cli.app import run

run()
