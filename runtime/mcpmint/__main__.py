from mcpmint.cli import main

main(prog_name="mcpmint")
