"""Each API has one module, which writes its requests and reads its replies."""
