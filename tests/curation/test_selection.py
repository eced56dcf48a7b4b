"""Selection within a budget."""

import numpy as np
from helpers import build_record

from firemlops.curation.mining import Reason, ReviewCandidate
from firemlops.curation.selection import select_within_budget


def test_the_budget_goes_to_dissimilar_images():
    embeddings = {str(n): np.eye(3)[0 if n < 20 else n - 19] for n in range(22)}
    candidates = [
        ReviewCandidate(build_record(name), (Reason("unsure", -int(name), None, ""),))
        for name in embeddings
    ]

    def embed_records(records):
        return np.array([embeddings[record.name] for record in records])

    selected = select_within_budget(candidates, 3, embed_records)
    assert [candidate.record.name for candidate in selected] == ["0", "20", "21"]
