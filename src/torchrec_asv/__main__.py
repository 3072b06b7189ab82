from torchrec_asv.commands import main

main()
