from spanward_collector.commands.options import DEFAULT_DATA, Data, KeyPolicy
from spanward_collector.config.loading import find_policy, load_policy
from spanward_collector.spool.folder import DataFolder
from spanward_collector.spool.keyring import rotate_key_file


def rotate_key(policy: KeyPolicy = None, data: Data = DEFAULT_DATA) -> None:
    """Replace the key in the spool's key file."""
    folder = DataFolder(data)
    folder.must_exist()
    key_file = load_policy(find_policy(policy)).access.spool_key_file or folder.default_key_file
    rotate_key_file(folder.keyring, key_file)
    print(f"{key_file} has a new key, and the old one opens nothing here. New data gets a new key from the next start.")
