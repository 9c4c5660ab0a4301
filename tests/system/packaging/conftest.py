# These need a Docker engine and the images. `make test-docker` supplies both, and names the folder.
collect_ignore = ["docker"]
