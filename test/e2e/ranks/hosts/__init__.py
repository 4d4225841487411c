"""Jobs on two hosts. tools/hosts-check runs these; CI runs only ranks/test_hosts.py."""
