from rbjax.cli import main

main()
