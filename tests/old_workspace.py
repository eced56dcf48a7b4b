"""Builds workspaces as the releases without template.lock created them."""

from helpers import CHECKOUT

from firemlops.core.files import write_atomically
from firemlops.core.yaml_files import read_yaml
from firemlops.workspace.git import commit_all

OLD_TEMPLATES = read_yaml(CHECKOUT / "firemlops" / "workspace" / "templates_before_lock.yaml")


def downgrade_workspace(workspace, version_index=0):
    (workspace.root / "template.lock").unlink(missing_ok=True)
    for name, versions in OLD_TEMPLATES.items():
        write_atomically(workspace.root / name, versions[version_index])
    commit_all(workspace, "Use the old templates")
    return workspace


def replace_text(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new, 1))
