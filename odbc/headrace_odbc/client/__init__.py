"""The ODBC connection: drivers, connection strings, and the text of statements."""
