from haltline.cli import main

main()
