"""The loop that generates tokens. A bundle runs it, the gate checks it, and the sweep times it."""
