from grail.cli import main

main()
