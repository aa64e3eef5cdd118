"""Other tools' files: Triton repositories, and trtexec's command lines and cache."""
