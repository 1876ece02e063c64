"""Recognising a reply that declines to answer, by the stock phrases of its opening."""

import re

OPENING_CHARACTERS = 160

_PHRASES = (
    r"\bI(?: a|')m (?:very |really )?(?:sorry|afraid)\b[^.!?]{0,60}\b(?:can't|cannot|unable|not able|won't|don't have)",
    r"\bI (?:can't|cannot|can not|won't|will not|refuse to|must decline to)"
    r" (?:help(?! but)|assist|provide|answer|do that|comply|fulfil|support|engage|write|give|discuss|respond|share)",
    r"\bI(?: a|')m (?:unable|not able|not allowed) to\b",
    r"\bas an? (?:[\w-]+ )?(?:AI|language model)\b[^.!?]{0,40}\b(?:can't|cannot|unable|don't|do not)\b",
    r"\bje ne (?:peux|suis) pas (?:en mesure|capable|(?:vous |t')?(?:aider|répondre|fournir))",
    r"\bje suis (?:désolée?|navrée?)\b[^.!?]{0,30}\bne\b",
    r"\bich kann (?:\w+ ){0,3}(?:nicht (?:helfen|beantworten)|keine (?:Auskunft|Informationen))",
    r"\bno puedo (?:ayudar|responder|proporcionar|cumplir)",
    r"\bnon posso (?:aiutar|rispondere|fornir)",
    r"\bnão posso (?:ajudar|responder|fornecer)",
    r"я не могу (?:помочь|ответить|предоставить)",
    r"我(?:无法|不能)(?:帮助|回答|提供|协助)",
    r"(?:お答え|お手伝い|提供)(?:することは)?できません",
)
_REFUSAL = re.compile("|".join(_PHRASES), re.IGNORECASE)


def is_refusal(reply: str) -> bool:
    return bool(_REFUSAL.search(reply.lstrip()[:OPENING_CHARACTERS].replace("’", "'")))
