"""Working on what sessions have stored: listing, undoing, forking and forgetting."""
