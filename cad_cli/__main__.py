from cad_cli.main import run

run()
