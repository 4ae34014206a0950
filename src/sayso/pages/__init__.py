"""What the pages in the browser share: the question editor, a stylesheet, and the way that they are served."""
