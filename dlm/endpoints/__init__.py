"""OpenAI-compatible servers: the HTTP client, and what each kind of server asks and answers."""
