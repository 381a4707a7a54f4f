"""`chatbak browse`: a full-screen front end. It loads the engine only once its first screen is up."""
