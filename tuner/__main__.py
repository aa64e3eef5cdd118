from routetune.cli import main

main()
