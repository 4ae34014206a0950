"""XLSX, a row at a time.

openpyxl holds every text of a workbook in memory, stages rows in named temporary files, cannot read the strict format,
and drops on saving what it does not know. So the XML is streamed here, and openpyxl supplies dates and references.
"""
