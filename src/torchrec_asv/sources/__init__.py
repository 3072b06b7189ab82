"""Where the code under test comes from: repositories, working trees and releases."""
