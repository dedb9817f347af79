from seqport.cli import main

main()
