from loopcalc.cli import main

main()
