"""A plain line for each term in the reports. A term has the same name in the terminal and in the docs."""

GLOSSARY = {
    "label": "The right answer for a row, as your file gives it.",
    "answers": "How many answers had a label to be compared with.",
    "rows": "How many rows the figures were measured on.",
    "accuracy": "The share of answers that are right, from 0 to 1.",
    "agreement": "The share of answers that match those of the model that gave the labels, from 0 to 1.",
    "95% interval": "Where the share of right answers is likely to lie on new rows like these. More rows narrow it.",
    "majority baseline": "The share that is right if you ignore the text, and always give the commonest label.",
    "skill": "0 is no better than always giving one answer, and 1 is perfect. A common label does not flatter it.",
    "macro F1": "Whether every option is found, with few false alarms. Rare ones count as much as common. 1 is best.",
    "F1 of yes": "Whether the yeses are found, with few false alarms, when the cut for yes is 0.5. 1 is best.",
    "AUC": (
        "How often a row labelled yes gets a higher probability of yes than a row labelled no. 0.5 is chance, and 1 "
        "is best. If this is high and the F1 of yes is low, try another cut for yes."
    ),
    "rank correlation": "Whether rows with higher labels get higher scores. 0 is chance, and 1 is best.",
    "calibration error": (
        "The usual gap between confidence and the share that is right. At 0.05, answers given with a confidence of "
        "0.80 are right about 75% or 85% of the time. 0 is best."
    ),
    "Brier score": "How far the probabilities are from the labels. A confident mistake costs most. 0 is best, 1 worst.",
    "share accepted": "The share of answers that a certified fit marks as safe to act on.",
    "error when accepted": "The share of the accepted answers that are wrong.",
    "answers a second": "The speed on many rows, on the machine that gave the answers.",
    "tokens an answer": "How much text the model had to read for each answer. A token is a word, or a part of one.",
    "ms a row": "The time that a candidate takes for one row, in thousandths of a second.",
    "confidence": (
        "The probability of the answer that was given. A sure no is as confident as a sure yes. This is not the "
        "field of that name in a response, which has another formula."
    ),
    "cut for yes": (
        "The probability of yes from which you treat an answer as yes. These reports use 0.5, and your program may "
        "use any. A lower cut finds more of the yeses, and raises more false alarms."
    ),
    "false alarms": "Rows that were given an answer, such as yes, though their label is another.",
    "candidate": "A kind of classifier that the fit tried. One that is dropped added too little for its time.",
    "training rows": (
        "The rows that the fit learnt from. Each was scored by a classifier that had not seen it. The scores also "
        "picked the winner, which flatters it a little."
    ),
    "held-out rows": "Random rows that were set aside, and taught the fit nothing, so that they can test it fairly.",
    "certified": (
        "A test on the held-out rows has shown that the bound on the error holds. At the 95% level, such tests pass "
        "a false bound for at most one sample of rows in twenty."
    ),
    "confidence threshold": (
        "The least confidence at which a certified fit accepts an answer. It decides whether an answer is safe to "
        "act on, and never what the answer is, so it is not a cut for yes."
    ),
}
