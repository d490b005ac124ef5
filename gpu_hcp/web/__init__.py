"""What people run and look at: the commands and the pages."""
