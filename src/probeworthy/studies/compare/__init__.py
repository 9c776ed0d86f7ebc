"""What a new version of a probe gains and loses against an old one."""
