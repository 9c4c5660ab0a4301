"""Where files are read from: a folder, SFTP or FTPS."""
