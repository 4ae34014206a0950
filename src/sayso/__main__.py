from sayso.cli import run

run()
