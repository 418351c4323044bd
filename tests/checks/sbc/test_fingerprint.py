"""Fingerprints of study identities."""

from dataclasses import make_dataclass

import numpy as np

from checks.sbc.fingerprint import StoredObject, fingerprint


def test_stored_object_hashes_as_a_dataclass_with_the_same_names():
    prior = make_dataclass("Prior", ["alpha", "beta"])(1.0, 2.0)
    study = make_dataclass("Design", ["prior", "sizes"])(prior, np.arange(3))
    stored_prior = StoredObject("Prior", {"alpha": 1.0, "beta": 2.0})
    stored_study = StoredObject("Design", {"prior": stored_prior, "sizes": np.arange(3)})
    assert fingerprint(stored_study) == fingerprint(study)


def test_stored_object_hash_depends_on_type_name_field_names_and_values():
    objects = [
        StoredObject("Prior", {"alpha": 1.0}),
        StoredObject("Truth", {"alpha": 1.0}),
        StoredObject("Prior", {"beta": 1.0}),
        StoredObject("Prior", {"alpha": 2.0}),
    ]
    assert len(set(map(fingerprint, objects))) == len(objects)
