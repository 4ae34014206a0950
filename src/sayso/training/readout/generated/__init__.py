"""Cases whose labels a program computes. They cover kinds of question that public data lacks."""
