from outpost.cli import main

main(prog_name="outpost")
