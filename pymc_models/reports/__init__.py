"""Writers of any result as a report, spreadsheet or image. The entry point is `saving.save`."""
