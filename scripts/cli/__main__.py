from recentd.scripts.cli import main

main()
