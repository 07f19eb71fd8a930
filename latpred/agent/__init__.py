"""The program that runs on a device, sent as one zipapp.

It needs only Python 3.9, NumPy and the runtime, so its imports are relative and stay in here.
"""
