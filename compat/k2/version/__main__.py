from k2.version.version import main

if __name__ == "__main__":
    main()
