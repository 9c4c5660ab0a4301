"""CSV files and workbooks, in a local folder or on an SFTP or FTPS server."""
