"""What the policies that look only at counts are built from. None of them is itself defined here."""
