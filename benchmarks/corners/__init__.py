"""Every public method of every model, through every interface, on small and on large inputs."""
