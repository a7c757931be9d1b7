from pyvox.cli import main

main()
