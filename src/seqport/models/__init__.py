"""T5, BART, Pegasus and Llama, each written once over the backend's operations, with Hugging Face names and files."""
