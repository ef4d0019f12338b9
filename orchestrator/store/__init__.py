"""Write-once records in the output folder. Everything else is a view of them."""
