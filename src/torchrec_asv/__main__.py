from torchrec_asv.cli import main

main()
