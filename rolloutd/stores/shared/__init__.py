"""The folder that `sync` shares with other machines, in which each machine writes a subfolder of its own."""
