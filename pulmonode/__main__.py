from pulmonode.plugin.cli.main import main

main()
