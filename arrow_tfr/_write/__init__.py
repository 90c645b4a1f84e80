"""Writing: encoding data into blocks of framed records, and committing those to a destination."""
