"""Matrix products. Each rewrite returns whether it applied, and hands its parts to `lower`."""
