"""The `pulmonode` command. Each command imports its heavy libraries when it runs, so help is instant."""
