"""What the tests share. Workers import it too."""
